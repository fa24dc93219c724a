/* Mount namespaces, for a process of one thread that may be under chroot(2). */
#pragma once

/* The namespace and the root that a process came from. */
struct dn_namespace_home {
	int mounts, root;
};

/* Moves to a new namespace, whose mounts reach no other, and whose own root is the process's.
 * Notes the way back in home, unless that is NULL. Returns a negative errno. */
int dn_namespace_enter(struct dn_namespace_home *home);

/* Call it after a failed entry too. The working directory becomes the root. */
int dn_namespace_leave(const struct dn_namespace_home *home);
