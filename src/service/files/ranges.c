#include "service/files/ranges.h"

#include "common/util.h"

bool dn_range_valid(const struct dn_range *range)
{
	return range->first <= range->last && range->last <= DN_RANGE_END &&
	       (range->type == F_RDLCK || range->type == F_WRLCK || range->type == F_UNLCK);
}

bool dn_ranges_overlap(const struct dn_range *a, const struct dn_range *b)
{
	return a->first <= b->last && b->first <= a->last;
}

bool dn_ranges_conflict(const struct dn_range *a, const struct dn_range *b)
{
	return a->type != F_UNLCK && b->type != F_UNLCK &&
	       (a->type == F_WRLCK || b->type == F_WRLCK) && dn_ranges_overlap(a, b);
}

bool dn_range_displaces(const struct dn_range *wanted, const struct dn_range *held)
{
	if (wanted->type != held->type)
		return dn_ranges_overlap(wanted, held);
	return wanted->first <= held->last + 1 && held->first <= wanted->last + 1;
}

unsigned dn_range_displace(const struct dn_range *wanted, const struct dn_range *held,
			   struct dn_range left[2], struct dn_range *grown)
{
	unsigned count = 0;

	if (wanted->type == held->type) {
		grown->first = dn_min(grown->first, held->first);
		grown->last = dn_max(grown->last, held->last);
		return 0;
	}
	if (held->first < wanted->first)
		left[count++] = (struct dn_range){held->first, wanted->first - 1, held->type};
	if (held->last > wanted->last)
		left[count++] = (struct dn_range){wanted->last + 1, held->last, held->type};
	return count;
}
