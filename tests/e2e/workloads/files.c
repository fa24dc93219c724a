/* For musl, whose stdio, directory walk and spawn make other calls than glibc's. Starts with tree/.
 */
#include <err.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

static FILE *must_open(const char *path, const char *mode)
{
	FILE *file = fopen(path, mode);

	if (!file)
		err(1, "%s", path);
	return file;
}

static void append_to(FILE *all, const char *path)
{
	FILE *file = must_open(path, "r");
	unsigned sum = 0;

	for (int byte; (byte = getc(file)) != EOF; putc(byte, all))
		sum = sum * 31 + byte;
	printf("%s %ld %u\n", path, ftell(file), sum);
	fclose(file);
}

static int remove_one(const char *path, const struct stat *about, int kind, struct FTW *place)
{
	(void)about, (void)kind, (void)place;
	return remove(path);
}

int main(void)
{
	FILE *all = must_open("tree/text", "a");
	glob_t found;

	if (glob("tree/d*/*", 0, NULL, &found))
		errx(1, "no files");
	for (size_t i = 0; i < found.gl_pathc; i++)
		append_to(all, found.gl_pathv[i]);
	if (fclose(all) || nftw("tree/d1", remove_one, 8, FTW_DEPTH | FTW_PHYS) || fflush(stdout))
		err(1, "tree");
	return system("sha256sum tree/text && ls tree") != 0;
}
