# shellcheck shell=bash
# Starts with project/. It builds one library of it, or at a larger scale all.

unset CMAKE_C_COMPILER_LAUNCHER # a compiler cache would do the work elsewhere
target=dn_common
[ "$SCALE" = 1 ] || target=all
cmake -S project -B build -G 'Unix Makefiles' -DDANAUS_TESTS=OFF >cmake.log
make -C build -j4 $target | grep -c Building
echo 'int added(void); int added(void) { return 1; }' >>"$(find project/src/common -name '*.c' | sort | tail -n 1)"
make -C build -j4 $target | grep -o 'Building.*' | sort
make -C build -j4 $target | sed -n /Building/p
find build -name '*.[ao]' -o -name '*.so' -o -path 'build/bin/*' | sort | xargs sha256sum
