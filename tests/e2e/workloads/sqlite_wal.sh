# shellcheck shell=bash
# Four writers move money between accounts, while a reader checks that none is ever missing.
# The writers take different paths to the same files: the last one has no preload library.

sql() {
	sqlite3 -bail -cmd '.timeout 170000' bank.db "$@"
}

transfers() {
	echo 'pragma wal_autocheckpoint = 50;'
	for n in $(seq $((60 * SCALE))); do
		echo "begin immediate;
		update account set balance = balance - $n where id = $(((n * 7 + $1) % 500 + 1));
		update account set balance = balance + $n where id = $((n * $1 % 500 + 1));
		insert into history values ($1, $n, zeroblob(700));
		commit;"
	done
}

sql 'pragma journal_mode = wal;
create table account(id integer primary key, balance, filler);
create table history(writer, n, filler);
insert into account select value, 0, zeroblob(200) from generate_series(1, 500);'

jobs=()
for writer in 1 2 3 4; do
	(
		[ $writer != 4 ] || unset LD_PRELOAD
		transfers $writer | sql >/dev/null
	) &
	jobs+=($!)
done
for _ in $(seq 20); do sql 'select sum(balance) from account'; done
for job in "${jobs[@]}"; do wait "$job"; done

sql 'pragma integrity_check; select writer, count(*), sum(n) from history group by 1;
select id, balance from account;'
