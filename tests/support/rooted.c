/* rooted PROGRAM [ARGUMENT...] runs it where the root of a chroot is a mount namespace's own. Under
 * chroot(2) itself, the kernel refuses the namespaces that the tests make. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/namespace.h"

int main(int argc, char **argv)
{
	int status = dn_namespace_enter(NULL);

	if (status < 0) {
		fprintf(stderr, "rooted: cannot make a mount namespace: %s\n", strerror(-status));
		return 1;
	}
	if (argc > 1)
		execvp(argv[1], argv + 1);
	perror("rooted: cannot run the program");
	return 1;
}
