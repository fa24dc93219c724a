/* Unix permissions for ring clients, by the kernel's rules. The kernel checks its own callers, so
 * for those every check here passes. attr is the node's own, and its lock is held. */
#pragma once

#include <linux/capability.h>

#include "service/files/state.h"

/* Whether a ring client has the capability. */
bool dn_access_capable(const struct dn_call *call, int capability);

uint32_t dn_access_uid(const struct dn_call *call);
uint32_t dn_access_gid(const struct dn_call *call);

/* Whether the caller may leave the set-group-id bit on a file of that group. The kernel leaves this
 * one check to us. */
bool dn_access_keeps_setgid(struct dn_call *call, uint32_t gid);

/* The DN_MAY_ bits of a ring client. */
uint32_t dn_access_rights(const struct dn_call *call, struct dn_vnode *node,
			  const struct dn_attr *attr);
bool dn_access_may_search(struct dn_identity *identity, struct dn_vnode *dir,
			  const struct dn_attr *attr);

/* These return 0, or the error that the kernel gives. */

int dn_access_check(const struct dn_call *call, struct dn_vnode *node, const struct dn_attr *attr,
		    uint32_t wanted);
int dn_access_check_owner(const struct dn_call *call, const struct dn_attr *attr);
int dn_access_check_sticky(const struct dn_call *call, const struct dn_attr *dir,
			   const struct dn_vnode *node, const struct dn_attr *entry);
int dn_access_check_link(const struct dn_call *call, struct dn_vnode *node,
			 const struct dn_attr *attr);
int dn_access_check_setattr(struct dn_call *call, struct dn_vnode *node, const struct dn_attr *attr,
			    const struct dn_attr *wanted, uint32_t fields);

/* Who may map what the caller reads or writes, given whether the caller may read the file. */
struct dn_audience dn_access_audience(const struct dn_call *call, const struct dn_vnode *node,
				      bool may_read);
