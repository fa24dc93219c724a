/* The helpers that mount(8) and umount(8) run, which are this command under other names. Each takes
 * the words after its name, and returns the exit status that those expect. */
#pragma once

#define DN_MOUNT_HELPER "mount.danaus"
#define DN_UMOUNT_HELPER "umount.fuse.danaus" /* after the kernel's name for the type */

int dn_fstab_mount(char **words);
int dn_fstab_umount(char **words);
