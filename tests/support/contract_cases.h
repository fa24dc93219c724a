/* What the files of the contract suite share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/util.h"
#include "support/contract.h"
#include "support/layers.h"

/* A test's state. */
struct contract {
	const struct contract_fixture *fixture;
	void *state;
	struct dn_layer *layer;
	struct dn_node *held[16];
	size_t held_count;
};

struct contract_case {
	const char *name; /* NULL ends a list */
	void (*run)(struct contract *test, struct dn_layer *layer);
};

#define CONTRACT_CASE(function)                                                                    \
	{                                                                                          \
#function, function                                                                \
	}
/* Defines a case, which has test and layer at hand. */
#define CONTRACT(function)                                                                         \
	static void function(struct contract *test __attribute__((unused)), struct dn_layer *layer)

extern const struct contract_case contract_attrs[], contract_data[], contract_names[],
	contract_nodes[];

/* The node at path, referenced until the test ends. */
struct dn_node *contract_hold(struct contract *test, const char *path);

/* Returns once any clock that a layer may stamp files with has passed time. */
void contract_outwait(struct timespec time);

static inline int64_t contract_ns(struct timespec time)
{
	return time.tv_sec * 1000000000 + time.tv_nsec;
}
