#include "fixture.h"

int main(void)
{
	umask(0);
	return table_tests() + access_tests() + paths_tests() + recovery_tests() != 0;
}
