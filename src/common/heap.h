/* Giving freed heap back to the system. malloc returns only what lies at the top of an arena, so
 * after many files have come and gone a few survivors would keep all the rest. */
#pragma once

/* Turns this on, for the process. */
void dn_heap_trim_enable(void);

/* Says that the memory of one file has been freed. After many, the heap is trimmed once they stop.
 */
void dn_heap_note_release(void);
