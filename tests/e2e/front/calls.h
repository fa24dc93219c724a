/* A long list of file calls, each printed with its result. The output must be the same on every
 * filesystem and by every way in. Built with LINKED, the calls are those of libdanaus. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

#ifdef LINKED
#include <danaus.h>
#define F(name) danaus_##name
typedef DANAUS_DIR stream;
#else
#define F(name) name
typedef DIR stream;
#endif

/* Both return the result, with -1 for a failure. */
long show(const char *text, long result);
#define SHOW(name, ...) show(#name "(" #__VA_ARGS__ ")", F(name)(__VA_ARGS__))

void show_stat(const char *path);
void put(const char *path, const char *text);

/* The absolute path of a name in the working directory, valid until the next call. */
const char *absolute(const char *name);

void try_paths(void);
void try_names(void);
void try_listings(void);
void try_data(void);
void try_descriptors(void);
void try_attributes(void);
