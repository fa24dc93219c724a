/* The requests about images, and what a mount of one holds. image/store does the work. */
#pragma once

#include "engine/mount_record.h"
#include "service/control.h"

dn_request_handler dn_request_image_find, dn_request_image_list, dn_request_image_hold,
	dn_request_image_release, dn_request_image_import, dn_request_image_remove,
	dn_request_image_prune;

/* These do nothing unless the record says to hold an image. The first is for a mount whose stack is
 * open, and fails if the image is no longer what the record describes. The second is for one that
 * has failed or ended, and keeps the hold of one that `pool start` will make again. */
int dn_images_mount_hold(struct dn_service *service, const struct dn_mount_record *record,
			 struct dn_error *error);
void dn_images_mount_release(struct dn_service *service, const struct dn_mount_record *record);
