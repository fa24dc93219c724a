# Makes a page of docs/ the body of a manual page: without its title, and without links.
1d
s/^#\(#\+ \)/\1/
/^#\+ /s/`//g
s/\[\([^]]*\)\]([^)]*)/\1/g
