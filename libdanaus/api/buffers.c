/* Shared buffers, and the ordinary memory that stands in for one that cannot be had. */
#include "api/api.h"
#include "core/host.h"
#include "core/session.h"
#include "core/shared.h"

/* Ordinary memory follows a header that holds its size. This suits any size of page. */
#define HEADER_BYTES (64 * DN_KIB)

static void *alloc_shared(size_t size)
{
	dn_api_start();
	if (dn_host.mode == DN_MODE_OFF)
		return NULL;
	dn_lock();
	dn_host_review();
	dn_session_check();

	void *buffer = dn_session_attach() < 0 ? NULL : dn_shared_alloc(size);

	dn_unlock();
	return buffer;
}

static void *alloc_ordinary(size_t size)
{
	size_t *header = dn_kernel_map(NULL, HEADER_BYTES + size, PROT_READ | PROT_WRITE,
				       MAP_PRIVATE | MAP_ANONYMOUS, -1);

	if (!header)
		return NULL;
	*header = size;

	char *buffer = (char *)header + HEADER_BYTES;

	dn_sys(SYS_madvise, buffer, size, MADV_WIPEONFORK);
	return buffer;
}

void *danaus_buffer_alloc(size_t size)
{
	void *buffer = size ? alloc_shared(size) : NULL;

	if (!buffer && size && size <= PTRDIFF_MAX)
		buffer = alloc_ordinary(size);
	if (!buffer)
		errno = size ? ENOMEM : EINVAL;
	return buffer;
}

void danaus_buffer_free(void *buffer)
{
	if (dn_shared_holds(buffer)) {
		dn_lock();
		dn_shared_free(buffer);
		dn_unlock();
	} else if (buffer) {
		size_t *header = (size_t *)((char *)buffer - HEADER_BYTES);

		dn_sys(SYS_munmap, header, HEADER_BYTES + *header);
	}
}

int danaus_buffer_is_shared(const void *start, size_t size)
{
	return dn_shared_locate(start, size) != 0;
}
