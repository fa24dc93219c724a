/* Verifying, and mending, an upper layer that is not mounted. */
#pragma once

#include "libservices/union/union.h"

/* In the root: where mending puts what it cannot give back its place. It deletes nobody's data. */
#define DN_UNION_LOST_NAME "lost+found.danaus"

struct dn_union_finding {
	const char *kind; /* a fixed word, for programs */
	const char *path; /* in the upper layer */
	const char *text;
	bool harmless; /* it only takes up room, and a crash may leave it */
	bool mended;
};

struct dn_union_check_options {
	bool repair; /* without it, nothing is written */
	/* Take the lowers for the upper layer's own though their fingerprints differ, and a lower
	 * file for a copy's origin though its ctime has moved. */
	bool accept_lowers;
	/* Repair even if lowers that were merely accepted lack some of the origins. */
	bool salvage;
	void (*report)(void *context, const struct dn_union_finding *finding);
	bool (*cancelled)(void *context); /* or NULL; asked now and then */
	void *context;
};

/* Returns 0 if it got to the end, whatever it found. */
int dn_union_check(const struct dn_union_config *config,
		   const struct dn_union_check_options *options, struct dn_error *error);
