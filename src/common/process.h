/* What /proc says of another process. None of it waits for that process, or for its files. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Reads the start of one of its files, as a string. Returns whether there was any. */
bool dn_process_read(pid_t pid, const char *file, char *text, size_t size);

/* Returns 0 if the thread has gone. */
pid_t dn_process_of_thread(pid_t thread);

/* Its name, of up to 15 arbitrary bytes; empty if it has gone. */
void dn_process_command(pid_t pid, char *command, size_t size);
