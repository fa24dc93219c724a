/* The names that the kernel may believe to be absent, and which the ring must therefore not make.
 *
 * The kernel starts its clock when the caller next runs, and never says that it has let an absent
 * name go. So a record is not ended by time, but by the name coming to exist, which then only the
 * kernel can bring about. Most absent names are looked up once, just before they are made; only a
 * second miss lets the kernel keep one.
 */
#pragma once

#include "service/files/state.h"

/* Maps files->absences. Returns 0 or -errno. */
int dn_absences_open(struct dn_files *files, struct dn_keeper *keeper);

/* The kernel is being told that the name is absent. Returns whether it may keep that, for
 * DN_ABSENCE_S. The directory's lock is held. */
bool dn_absence_grant(struct dn_vnode *dir, const char *name);

/* For these the directory's lock is held exclusively. */
bool dn_absence_is_granted(struct dn_vnode *dir, const char *name);
void dn_absence_end(struct dn_vnode *dir, const char *name);
