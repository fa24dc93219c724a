#include "service/files/clients.h"

#include <string.h>

#include "common/cleanup.h"
#include "service/files/handles.h"
#include "service/files/hidden.h"
#include "service/files/intents.h"
#include "service/files/nodes.h"
#include "service/files/scope.h"

bool dn_identity_kept(struct dn_files *files, uint32_t slot, struct dn_credentials *credentials,
		      struct dn_ring_address *address)
{
	const struct dn_kept_identity *kept = &files->kept->identities[slot];

	*credentials = kept->credentials;
	*address = kept->address;
	return kept->used;
}

int dn_identity_open(struct dn_files *files, uint32_t slot,
		     const struct dn_credentials *credentials, struct dn_ring_server *ring,
		     struct dn_identity **opened)
{
	struct dn_identity *identity = &files->identities[slot];
	DN_GUARD(&identity->lock);
	int status = dn_region_create(&identity->view, "danaus-view", sizeof(struct dn_view),
				      DN_REGION_PUBLISHED);

	if (status)
		return status;
	identity->segment = dn_ring_server_segment(ring);
	if (!identity->kept->used) {
		identity->kept->credentials = *credentials;
		identity->kept->address = dn_ring_server_address(ring);
		identity->kept->used = true;
	}
	*opened = identity;
	return 0;
}

void dn_identity_detach(struct dn_identity *identity)
{
	DN_GUARD(&identity->lock);

	identity->segment = NULL;
}

void dn_identity_close(struct dn_files *files, uint32_t slot)
{
	struct dn_identity *identity = &files->identities[slot];
	uint64_t others = ~dn_identity_bit(identity);

	pthread_mutex_lock(&identity->lock);
	dn_region_close(&identity->view);
	for (uint32_t i = 0; i < identity->kept->session_limit; i++)
		identity->kept->sessions[i].id = 0;
	pthread_mutex_unlock(&identity->lock);

	/* The slot's next owner must inherit no right, and no handle. */
	for (uint32_t i = 1; i < files->kept->node_limit; i++) {
		DN_GUARD(&files->lock);

		if (files->nodes[i].holds) {
			files->kept->nodes[i].reached &= others;
			files->kept->nodes[i].readers &= others;
		}
	}
	for (uint32_t i = 1; i < files->kept->handle_limit; i++) {
		uint32_t owner = slot;

		files->kept->handles[i].borrowers &= others;
		atomic_compare_exchange_strong(&files->kept->handles[i].owner, &owner,
					       DN_OWNER_GONE);
	}
	dn_intents_discard(files, slot);
	identity->kept->used = false;
}

int dn_identity_view_fd(const struct dn_identity *identity)
{
	return identity->view.fd;
}

int dn_session_start(struct dn_identity *identity, const struct dn_process *process,
		     uint32_t *session)
{
	DN_GUARD(&identity->lock);
	struct dn_kept_identity *kept = identity->kept;
	uint32_t slot = 0, generation;

	while (slot < DN_SESSIONS_MAX && kept->sessions[slot].id)
		slot++;
	if (slot == DN_SESSIONS_MAX)
		return -EUSERS;
	/* The top bit stays clear, for the ring's own use. */
	while (!(generation = ++kept->session_generation & 0x7fff))
		;
	memset(&identity->segment->sessions[slot], 0, sizeof(struct dn_session_page));
	if (slot >= kept->session_limit)
		kept->session_limit = slot + 1;
	dn_scope_clear(identity, slot);
	kept->sessions[slot].process = *process;
	kept->sessions[slot].id = *session = generation << 16 | slot;
	return 0;
}

uint32_t dn_session_at(struct dn_identity *identity, uint32_t slot, struct dn_process *process)
{
	if (slot >= identity->kept->session_limit)
		return 0;
	*process = identity->kept->sessions[slot].process;
	return identity->kept->sessions[slot].id;
}

static void add_page(struct dn_client_counts *sum, const struct dn_session_page *page)
{
	for (int shard = 0; shard < DN_HIT_SHARDS; shard++) {
		sum->calls_cache += page->hits[shard].count + page->hits[shard].reads;
		sum->calls_ring += page->hits[shard].ring;
	}
	for (int reason = 0; reason < DN_REASON_COUNT; reason++)
		sum->hand_overs[reason] += page->hand_overs[reason];
}

static void add_counts(struct dn_client_counts *sum, const struct dn_client_counts *counts)
{
	sum->calls_cache += counts->calls_cache;
	sum->calls_ring += counts->calls_ring;
	for (int reason = 0; reason < DN_REASON_COUNT; reason++)
		sum->hand_overs[reason] += counts->hand_overs[reason];
}

static bool report_make(struct dn_identity *identity, uint32_t slot,
			struct dn_session_report *report)
{
	if (!identity->segment || slot >= identity->kept->session_limit ||
	    !identity->kept->sessions[slot].id)
		return false;

	const struct dn_kept_session *kept = &identity->kept->sessions[slot];
	const struct dn_session_page *page = &identity->segment->sessions[slot];

	*report = (struct dn_session_report){.session = kept->id,
					     .pid = kept->process.pid,
					     .account = dn_scope_account(identity, slot)};
	for (int shard = 0; shard < DN_HIT_SHARDS; shard++) {
		report->hits.reads += page->hits[shard].reads;
		report->hits.metadata += page->hits[shard].count;
		report->by_ring += page->hits[shard].ring;
	}
	for (int reason = 0; reason < DN_REASON_COUNT; reason++)
		report->hand_overs[reason] = page->hand_overs[reason];
	return true;
}

bool dn_session_report(struct dn_identity *identity, uint32_t slot,
		       struct dn_session_report *report)
{
	DN_GUARD(&identity->lock);

	return report_make(identity, slot, report);
}

void dn_sessions_visit(struct dn_files *files,
		       void (*visit)(void *context, const struct dn_session_report *report),
		       void *context)
{
	struct dn_session_report report;

	for (uint32_t i = 0; i < DN_IDENTITIES_MAX; i++)
		for (uint32_t slot = 0; slot < files->identities[i].kept->session_limit; slot++)
			if (dn_session_report(&files->identities[i], slot, &report))
				visit(context, &report);
}

void dn_session_end(struct dn_identity *identity, uint32_t session)
{
	DN_GUARD(&identity->lock);
	struct dn_kept_identity *kept = identity->kept;
	struct dn_session_report report;

	if (report_make(identity, dn_session_slot(session), &report))
		dn_tally_hits(report.account, report.hits);
	kept->sessions[dn_session_slot(session)].id = 0;
	add_page(&kept->counts, &identity->segment->sessions[dn_session_slot(session)]);
	while (kept->session_limit && !kept->sessions[kept->session_limit - 1].id)
		kept->session_limit--;
}

static bool abandoned(struct dn_files *files, const struct dn_kept_handle *handle,
		      const void *context)
{
	(void)context;
	return !dn_handle_owned(files, handle);
}

void dn_sessions_sweep(struct dn_files *files)
{
	dn_handles_close_if(files, abandoned, NULL);
	dn_hidden_sweep(files);
}

void dn_sessions_set_settler(struct dn_files *files, void (*settle)(void *context), void *context)
{
	files->settle = settle;
	files->settle_context = context;
}

uint64_t dn_identities_of(struct dn_files *files, uint32_t uid)
{
	uint64_t set = 0;

	for (uint32_t slot = 0; slot < DN_IDENTITIES_MAX; slot++) {
		struct dn_identity *identity = &files->identities[slot];
		DN_GUARD(&identity->lock);

		if (identity->segment && identity->kept->credentials.uid == uid)
			set |= dn_identity_bit(identity);
	}
	return set;
}

void dn_files_get_stats(struct dn_files *files, struct dn_files_stats *stats)
{
	*stats = (struct dn_files_stats){.nodes = files->node_count,
					 .handles = files->handle_count,
					 .calls_fuse = files->kept->calls_fuse,
					 .fuse_reads = files->kept->fuse_reads};
	dn_backings_measure(&files->backings, &stats->backings, &stats->backing_bytes);
	for (uint32_t slot = 0; slot < DN_IDENTITIES_MAX; slot++) {
		struct dn_identity *identity = &files->identities[slot];
		DN_GUARD(&identity->lock);

		add_counts(&stats->clients, &identity->kept->counts);
		for (uint32_t i = 0; identity->segment && i < identity->kept->session_limit; i++) {
			if (identity->kept->sessions[i].id)
				add_page(&stats->clients, &identity->segment->sessions[i]);
		}
	}
}

void dn_kernel_count_request(struct dn_files *files, bool is_read)
{
	files->kept->calls_fuse++;
	if (is_read)
		files->kept->fuse_reads++;
}
