/* Copies a file with several reads and writes in flight, through a batch and a shared buffer.
 *
 *     cc batch_copy.c $(pkg-config --cflags --libs danaus) -o copy
 *     danaus exec POOL --no-preload -- ./copy FROM TO
 */
#include <danaus.h>
#include <err.h>
#include <errno.h>

enum {
	DEPTH = 8,
	PIECE_BYTES = 1 << 20,
};

/* Each slot reads a piece, writes it, and goes on to the next piece that nobody has. */
static struct danaus_request slots[DEPTH];
static DANAUS_BATCH *batch;
static int from, to;
static off_t next_offset, size;

static void submit(const struct danaus_request *slot)
{
	if (danaus_batch_submit(batch, slot, 1) < 0)
		err(1, "cannot submit");
}

static void read_next(struct danaus_request *slot)
{
	if (next_offset == size)
		return;
	slot->op = DANAUS_OP_READ;
	slot->fd = from;
	slot->offset = next_offset;
	slot->size = size - next_offset < PIECE_BYTES ? size - next_offset : PIECE_BYTES;
	next_offset += (off_t)slot->size;
	submit(slot);
}

static void advance(const struct danaus_completion *done)
{
	struct danaus_request *slot = &slots[done->user_data];

	if (done->result != (int64_t)slot->size) {
		errno = done->result < 0 ? (int)-done->result : EIO;
		err(1, "cannot %s", slot->op == DANAUS_OP_READ ? "read" : "write");
	}
	if (slot->op == DANAUS_OP_WRITE) {
		read_next(slot);
		return;
	}
	slot->op = DANAUS_OP_WRITE;
	slot->fd = to;
	submit(slot);
}

int main(int argc, char **argv)
{
	struct danaus_completion done;

	if (argc != 3)
		errx(2, "usage: %s FROM TO", argv[0]);
	from = danaus_open(argv[1], O_RDONLY);
	size = from < 0 ? -1 : danaus_lseek(from, 0, SEEK_END);
	if (size < 0)
		err(1, "%s", argv[1]);
	to = danaus_open(argv[2], O_WRONLY | O_CREAT | O_EXCL, 0666);
	if (to < 0)
		err(1, "%s", argv[2]);

	char *memory = danaus_buffer_alloc((size_t)DEPTH * PIECE_BYTES);

	batch = danaus_batch_create(DEPTH);
	if (!memory || !batch)
		err(1, "cannot start");
	for (size_t i = 0; i < DEPTH; i++) {
		slots[i].buffer = memory + i * PIECE_BYTES;
		slots[i].user_data = i;
		read_next(&slots[i]);
	}
	/* It returns 0 when nothing is left in progress. */
	while (danaus_batch_wait(batch, &done, 1, 1, NULL) > 0)
		advance(&done);
	if (danaus_fsync(to) < 0 || danaus_close(to) < 0)
		err(1, "%s", argv[2]);
	danaus_batch_destroy(batch);
	danaus_buffer_free(memory);
	return 0;
}
