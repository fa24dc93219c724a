#include "service/files/losses.h"

#include <errno.h>

enum {
	LOSS_DOUBT = 1 << 0,
	LOSS_SUFFERED = 1 << 1,
	LOSS_REPORTED = 1 << 2,
};

static struct dn_kept_handle *record_of(struct dn_files *files, dn_handle_id id)
{
	return &files->kept->handles[(uint32_t)id % DN_HANDLES_MAX];
}

/* The handle itself comes last, as its mark says that the others have theirs. */
void dn_handle_lose(struct dn_files *files, dn_handle_id id)
{
	struct dn_kept_handle *handle = record_of(files, id);

	if (handle->id != id || handle->loss == LOSS_SUFFERED)
		return;
	for (uint32_t i = 1; i < files->kept->handle_limit; i++) {
		struct dn_kept_handle *other = &files->kept->handles[i];

		if (other != handle && other->id && other->description == handle->description)
			other->loss = LOSS_SUFFERED;
	}
	handle->loss = LOSS_SUFFERED;
}

int dn_loss_report(struct dn_files *files, dn_handle_id id)
{
	struct dn_kept_handle *handle = record_of(files, id);

	if (dn_likely(!(handle->loss & LOSS_SUFFERED)))
		return 0;
	handle->loss |= LOSS_REPORTED;
	return -EIO;
}

/* It does not count as a report: a child's exit closes the file too, and nobody hears of that. */
int dn_loss_report_at_close(struct dn_files *files, dn_handle_id id)
{
	uint32_t loss = record_of(files, id)->loss;

	return (loss & (LOSS_SUFFERED | LOSS_REPORTED)) == LOSS_SUFFERED ? -EIO : 0;
}

void dn_loss_acknowledge(struct dn_files *files, dn_handle_id id)
{
	struct dn_kept_handle *handle = record_of(files, id);

	if (handle->loss & LOSS_REPORTED)
		handle->loss &= LOSS_DOUBT;
}

void dn_loss_set_doubt(struct dn_files *files, dn_handle_id id, bool doubt)
{
	if (doubt)
		record_of(files, id)->loss |= LOSS_DOUBT;
	else
		record_of(files, id)->loss &= ~LOSS_DOUBT;
}

bool dn_loss_in_doubt(struct dn_files *files, dn_handle_id id)
{
	return record_of(files, id)->loss & LOSS_DOUBT;
}

void dn_losses_recover(struct dn_files *files)
{
	for (uint32_t i = 1; i < files->kept->handle_limit; i++) {
		const struct dn_kept_handle *handle = &files->kept->handles[i];

		if (handle->id && handle->loss & LOSS_DOUBT)
			dn_handle_lose(files, handle->id);
	}
}
