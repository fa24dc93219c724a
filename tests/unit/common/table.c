#include "common/table.h"

#include "common/util.h"
#include "support/test.h"

static struct dn_link links[5000];

/* Each hash is shared by two links. */
static void fill(struct dn_table *table)
{
	for (size_t i = 0; i < DN_COUNT(links); i++)
		dn_table_insert(table, &links[i], dn_mix(i / 2));
}

static unsigned matches(const struct dn_table *table, uint64_t hash)
{
	unsigned count = 0;

	for (struct dn_link *at = dn_table_find(table, hash); at; at = dn_table_find_next(at))
		count++;
	return count;
}

static void links_are_found_while_the_table_grows_and_shrinks(void **state)
{
	struct dn_table table = {0};

	(void)state;
	assert_int_equal(matches(&table, 0), 0);
	fill(&table);
	assert_true(table.mask >= DN_COUNT(links) / 2);
	for (size_t i = 0; i < DN_COUNT(links); i++) {
		assert_int_equal(matches(&table, dn_mix(i / 2)), 2 - i % 2);
		dn_table_remove(&table, &links[i]);
		assert_true(table.mask <= 16 * (table.count + 1));
	}
	assert_int_equal(table.count, 0);
	assert_null(table.buckets);
}

static void tally(struct dn_link *link, void *visits)
{
	((uint8_t *)visits)[link - links]++;
}

static void walking_and_clearing_each_meet_every_link_once(void **state)
{
	uint8_t visits[DN_COUNT(links)] = {0};
	struct dn_table table = {0};

	(void)state;
	fill(&table);
	for (struct dn_link *at = NULL; (at = dn_table_walk(&table, at));)
		tally(at, visits);
	dn_table_clear(&table, tally, visits);

	for (size_t i = 0; i < DN_COUNT(links); i++)
		assert_int_equal(visits[i], 2);
	assert_null(dn_table_walk(&table, NULL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(links_are_found_while_the_table_grows_and_shrinks),
		cmocka_unit_test(walking_and_clearing_each_meet_every_link_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
