/* File locks on a mount without FUSE, which the service keeps. All others are the kernel's. */
#pragma once

#include "core/serve.h"

/* dn_serve_lock() serves fcntl(2)'s commands for locks. */
dn_server dn_serve_flock, dn_serve_lock;

/* A descriptor of the file is being closed, which ends the process's POSIX locks on it. */
void dn_locks_close(const struct dn_file *file);
