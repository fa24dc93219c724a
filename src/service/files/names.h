/* What the operations on names share. */
#pragma once

#include "service/files/state.h"

/* Checks that name is one component, and takes a reference to the directory. */
int dn_names_get_dir(struct dn_call *call, dn_node_id id, const char *name, struct dn_vnode **dir);

/* A name in a locked directory. */
struct dn_place {
	struct dn_vnode *dir;
	const char *name;
	struct dn_attr dir_attr;
	struct dn_vnode *node; /* referenced; NULL if the name is absent */
	struct dn_attr attr;
};

/* Fills in the rest from dir and name, checking the right to search. */
int dn_place_find(struct dn_call *call, struct dn_place *place);
void dn_place_release(struct dn_place *place);

#define dn_autorelease __attribute__((cleanup(dn_place_release)))

/* Checks the right to add the name, or to remove it if it is there. */
int dn_place_check_change(struct dn_call *call, const struct dn_place *place);

/* Withdraws the name, and the attributes of its directory. */
int dn_place_change_begin(struct dn_call *call, const struct dn_place *place);

/* Brings the table into line with a removal or a rename that the layer has carried out. Doing so
 * twice is harmless. hidden says whether the victim was moved to the hidden directory. */
void dn_names_apply(struct dn_files *files, const struct dn_intent *intent, bool hidden);
