# shellcheck shell=bash

mkdir -p wheel/greeter wheel/greeter-1.dist-info
echo 'def main(): print("hello from", __file__)' >wheel/greeter/__init__.py
(
	cd wheel/greeter-1.dist-info || exit
	printf 'Metadata-Version: 2.1\nName: greeter\nVersion: 1\n' >METADATA
	printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >WHEEL
	printf '[console_scripts]\ngreet = greeter:main\n' >entry_points.txt
	touch RECORD
)
/usr/bin/python3 -m zipfile -c greeter-1-py3-none-any.whl wheel/*

/usr/bin/python3 -m venv --copies venv
pip=(venv/bin/pip --isolated --disable-pip-version-check --no-cache-dir)
"${pip[@]}" install --no-index greeter-1-py3-none-any.whl
venv/bin/greet
"${pip[@]}" uninstall -qy setuptools
find venv -printf '%p %M\n' | sort
find venv -name '*.py' -print0 | sort -z | xargs -0 cat | sha256sum
