/* What the files of src/service/confine share. These return 0 or -errno. */
#pragma once

#include "service/confine/confine.h"

/* paths.c. The first gives -EPROTONOSUPPORT for a Landlock that is too old. */
int confine_paths_begin(struct dn_confinement *confinement);
int confine_paths_enter(struct dn_confinement *confinement);

/* calls.c */
int confine_calls_enter(const struct dn_confinement *confinement);
