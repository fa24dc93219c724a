# shellcheck shell=bash
# Starts with tree/.

ln tree/text tree/twin
setfattr -n user.colour -v blue tree/d0/text
setfacl -m u:7:r tree/d0/text
truncate -s 3M tree/sparse
rsync -aHAXS tree/ copy

printf changed | dd of=tree/large bs=1 seek=700000 conv=notrunc status=none
rm -r tree/d1
rsync -aHAXc --no-whole-file --inplace --delete tree/ copy
rsync -aAX --link-dest=../copy tree/ snapshot

rsync -aHAXcni --delete tree/ copy
diff -r --no-dereference tree snapshot
find copy snapshot ! -type d -printf '%p %M %n %U:%G %s %l\n' | sort
stat -c %y copy/text
getfattr -dm- copy/d0/text | sort
