/* Planning the patches for a C library. */
#pragma once

#include "patch/plan.h"

/* body has image->body_bytes, at most DN_IMAGE_BYTES_MAX; plan is zeroed, with room for
 * DN_PLAN_SITES_MAX sites. Returns 0, -EINVAL if the image contradicts itself, or -ENOMEM. */
int dn_library_plan(struct dn_plan *plan, const struct dn_image *image, const uint8_t *body);
