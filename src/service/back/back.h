/* The back driver: it admits clients at the attach socket, and serves their rings. */
#pragma once

#include "libservices/cache/cache.h"
#include "service/files/files.h"

/* Everything is borrowed. */
struct dn_back_config {
	struct dn_files *files;
	struct dn_cache *cache;
	struct dn_keeper *keeper;
	int listener; /* the attach socket */
	int beacon;   /* a published region that holds a struct dn_beacon */
	bool pins_threads;
};

struct dn_back_stats {
	struct dn_files_stats files;
	unsigned sessions;
	unsigned threads;
};

struct dn_back;

/* Takes over a dead service's clients, recovers the file table, and begins serving. */
int dn_back_start(const struct dn_back_config *config, struct dn_back **back,
		  struct dn_error *error);
void dn_back_stop(struct dn_back *back);

/* Ends the sessions of processes that have exited by now, as it would shortly anyway. */
void dn_back_settle(struct dn_back *back);

/* The process's cores have changed: the rings follow. */
void dn_back_follow_cores(struct dn_back *back);

/* A tracer has come or gone: the clients are told. */
void dn_back_follow_tracers(struct dn_back *back);

/* Between the two, no session begins or ends. */
void dn_back_freeze(struct dn_back *back);
void dn_back_thaw(struct dn_back *back);

void dn_back_get_stats(struct dn_back *back, struct dn_back_stats *stats);
