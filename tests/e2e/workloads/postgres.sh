# shellcheck shell=bash
# The server listens on a Unix socket in $HOME alone. It is stopped uncleanly, and must recover.

export PGDATA=$PWD/data PGHOST=$HOME PGPORT=5432 PGDATABASE=postgres

start() {
	pg_ctl -s -t 170 -l "$HOME/server.log" start \
		-o "-k $HOME -c listen_addresses= -c shared_buffers=2MB -c autovacuum=off"
}

finish() {
	cat "$HOME/server.log" >&2
	[ ! -e "$PGDATA/postmaster.pid" ] || pg_ctl -s -m immediate stop
}
trap finish EXIT

initdb --auth=trust --data-checksums --wal-segsize=1 --no-sync >/dev/null
start
pgbench -q --initialize --scale="$SCALE"
pgbench --client=4 --transactions=$((100 * SCALE)) --random-seed=1 |
	tee -a "$HOME/server.log" | grep -E 'processed|failed'
pg_ctl -s -m immediate stop

start
psql -XAt -c 'select count(*), sum(delta) from pgbench_history' \
	-c 'select count(*), sum(abalance), sum(abalance::bigint * aid) from pgbench_accounts' \
	-c 'select sum(tbalance) from pgbench_tellers' -c 'select sum(bbalance) from pgbench_branches'
pg_amcheck --install-missing --heapallindexed --schema=public
pg_ctl -s -t 170 stop
pg_checksums --check | grep Bad
