# shellcheck shell=bash
# Starts with origin/, a repository of this project.

git clone -q origin linked
git -C linked fsck --strict
git clone -q --no-local origin clone
cd clone || exit
git switch -qc topic
for round in $(seq $((2 * SCALE))); do
	find src/common -name '*.h' -exec sed -i "\$a /* $round */" {} +
	git commit -qam "Round $round"
done
git switch -q main
git mv docs manual
git rm -qr scripts
git commit -qm Move
git rebase -q main topic
git gc -q --prune=now
git fsck --strict
git push -q origin topic
git status --porcelain
git log --format='%H %T %s' --shortstat
git grep -c include -- src/common
git -C ../origin fsck --strict
git -C ../origin rev-parse topic
