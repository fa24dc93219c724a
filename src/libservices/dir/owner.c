/* Getting by without privilege.
 *
 * A layer checks no permission, but the kernel checks ours. An ordinary user is denied their own
 * file if its mode says so, and clears its set-id bits by writing. An owner may always change the
 * mode, so we borrow the rights for one call and then put the mode back.
 *
 * A loan owns dir_layer.modes. Whoever reads or sets a mode shares it, and so never sees a borrowed
 * mode, nor has a change undone.
 */
#include "libservices/dir/internal.h"

void dir_loan_begin(struct dir_loan *loan, struct dir_layer *dir, const int *anchors, size_t count,
		    mode_t extra)
{
	*loan = (struct dir_loan){.dir = dir};
	pthread_rwlock_wrlock(&dir->modes);
	for (size_t i = 0; i < count && i < DN_COUNT(loan->files); i++) {
		struct stat info;

		if (anchors[i] < 0 || fstat(anchors[i], &info) < 0 || S_ISLNK(info.st_mode))
			continue;

		mode_t mode = info.st_mode & ALLPERMS;
		mode_t wanted = mode | (S_ISDIR(info.st_mode) ? extra : extra & ~S_IXUSR);

		if (wanted != mode && chmod(DIR_PATH(anchors[i]), wanted) < 0)
			continue;
		loan->files[loan->count].fd = anchors[i];
		loan->files[loan->count++].mode = mode;
	}
}

void dir_loan_end(struct dir_loan *loan)
{
	int saved = errno;

	if (!loan->dir)
		return;
	/* Backwards: of two notes on one file, the first has its true mode. */
	while (loan->count--) {
		int fd = loan->files[loan->count].fd;
		mode_t mode = loan->files[loan->count].mode;
		struct stat info;

		if (fstat(fd, &info) < 0 || (info.st_mode & ALLPERMS) != mode)
			chmod(DIR_PATH(fd), mode);
	}
	pthread_rwlock_unlock(&loan->dir->modes);
	errno = saved;
}

void dir_loan_set_id(struct dir_loan *loan, struct dir_file *file)
{
	struct dn_attr attr;

	loan->dir = NULL;
	if (!file->dir->privileged && !dir_stat(file->dir, file->anchor, &attr) &&
	    attr.mode & (S_ISUID | S_ISGID))
		dir_loan_begin(loan, file->dir, &file->anchor, 1, 0);
}
