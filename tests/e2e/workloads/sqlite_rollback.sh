# shellcheck shell=bash
# Starts with shop.db. Its small cache makes SQLite spill pages that it must then roll back.

{
	echo 'pragma journal_mode = delete; pragma cache_size = 20;'
	for n in $(seq $((40 * SCALE))); do
		echo "begin; update item set stock = stock + $n where id % 400 = $n;
		insert into item(name, stock) values ('new $n', $n); commit;
		select sum(stock) from item where id % 7 = $((n % 7));"
	done
	echo 'begin; delete from item where id % 2; rollback;
	create index by_name on item(name); delete from item where id % 3 = 0; vacuum;'
} | sqlite3 -bail shop.db

# A writer that dies leaves a hot journal, which the next reader plays back.
# shellcheck disable=SC2016 # for the shell that SQLite starts
sqlite3 shop.db 'pragma cache_size = 5; begin; update item set stock = 0;' \
	'.system kill -9 $PPID' || echo "killed: $?"
ls shop.db*
sqlite3 shop.db 'pragma integrity_check; select count(*), sum(stock) from item;'
sqlite3 shop.db .dump | sha256sum
