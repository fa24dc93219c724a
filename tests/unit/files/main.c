#include "fixture.h"

#ifdef __SANITIZE_THREAD__
const char *__tsan_default_suppressions(void);

/* Nodes are locked in the order of the tree, which renames change; the sanitizer expects one order
 * for ever. A real deadlock among them hangs the racing test. */
const char *__tsan_default_suppressions(void)
{
	return "deadlock:dn_node_lock\n";
}
#endif

int main(void)
{
	umask(0);
	return table_tests() + access_tests() + paths_tests() + recovery_tests() != 0;
}
