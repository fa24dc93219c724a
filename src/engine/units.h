/* Sizes, lists of cores and names, as people write them. */
#pragma once

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

enum {
	DN_NAME_MAX = 63
};

struct dn_size_text {
	char text[24];
};

/* Takes bytes, or a number with K, M, G or T (powers of 1024), in either case and with or without
 * "B" or "iB": 4096, 512M, 512MiB, 1.5g. Returns 0, -EINVAL or -ERANGE. */
int dn_size_parse(const char *text, uint64_t *bytes);

/* "512M", "1.5G": rounded, for people. */
struct dn_size_text dn_size_format(uint64_t bytes);

/* Takes "0-3,8". Returns 0, -EINVAL or -ERANGE. */
int dn_cpus_parse(const char *text, cpu_set_t *cpus);

/* Writes the shortest form. The caller frees it; NULL without memory. */
char *dn_cpus_format(const cpu_set_t *cpus);

/* Up to DN_NAME_MAX letters, digits, '_', '.' and '-', beginning with a letter or a digit. */
bool dn_name_valid(const char *name);

/* A format that takes the name and DN_NAME_MAX. */
#define DN_BAD_NAME(what)                                                                          \
	"bad " what " name '%.80s'; use up to %d letters, digits, '_', '.' and '-', beginning "    \
	"with a letter or a digit"
#define DN_BAD_POOL_NAME DN_BAD_NAME("pool")
