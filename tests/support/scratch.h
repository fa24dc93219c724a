/* Scratch directories, under $TMPDIR. What a test leaves of them is removed when it exits. */
#pragma once

#include "libservices/layer.h"

/* Returns the path of a new, empty directory, valid until it is removed. */
char *scratch_create(void);
void scratch_remove(char *path);

/* A dir layer over path. */
struct dn_layer *scratch_layer(const char *path);
