/* An explanation for a person, carried beside a -errno to whoever reports the failure. */
#pragma once

struct dn_error {
	char text[1024]; /* names the cause and, where there is one, the remedy */
};

/* Stores the explanation, unless error is NULL. */
void dn_error_set(struct dn_error *error, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Stores the explanation and yields code, which is evaluated first: it may be -errno. */
#define dn_fail(error, code, ...)                                                                  \
	({                                                                                         \
		int dn_code = (code);                                                              \
		dn_error_set(error, __VA_ARGS__);                                                  \
		dn_code;                                                                           \
	})
