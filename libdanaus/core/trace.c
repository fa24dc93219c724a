#include "core/trace.h"

#include <limits.h>
#include <string.h>

#include "core/table.h"
#include "ring/wait.h"

static dn_node_id node_of(int fd)
{
	struct dn_file *file = dn_table_get(fd) ?: dn_table_get_borrowed(fd);
	dn_node_id node = file ? file->node : 0;

	if (file)
		dn_file_put(file);
	return node;
}

struct dn_trace dn_trace_begin(long number, int fd, const char *path)
{
	if (!dn_session.client.segment)
		return (struct dn_trace){.number = number, .path = path};
	return (struct dn_trace){number, node_of(fd), path, dn_rough_ns()};
}

void dn_trace_end(const struct dn_trace *trace, long result, unsigned served)
{
	/* Only a call that was counted has read its path. */
	const char *path = trace->path && served & DN_SERVED_COUNTED ? trace->path : "";

	if (!dn_session_is_attached() || !dn_trace_may_be_wanted() ||
	    !(trace->node || served & DN_SERVED_COUNTED))
		return;
	dn_ask(&(struct dn_question){
		.request = {.op = DN_OP_TRACE,
			    .mode = (uint32_t)trace->number,
			    .flags = served & DN_SERVED_BY_RING,
			    .node = trace->node,
			    .offset = (uint64_t)result,
			    .size = trace->began_ns ? dn_rough_ns() - trace->began_ns : 0},
		.names = {{path, strnlen(path, PATH_MAX)}}});
}
