/* What malloc does not do by itself. */
#pragma once

#include <stddef.h>

/* Zeroes that begin on a cache line, for free(); or NULL. */
void *dn_lines_allocate(size_t size);

/* Has the process give freed heap back to the system. malloc returns only what lies at the top of
 * an arena, so after many files have come and gone a few survivors would keep all the rest. */
void dn_heap_trim_enable(void);

/* Says that the memory of one file has been freed. After many, the heap is trimmed once they stop.
 */
void dn_heap_note_release(void);
