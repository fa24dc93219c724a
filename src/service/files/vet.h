/* Checking the table that a dead service left, before anything is indexed by it. */
#pragma once

#include "service/files/kept.h"

/* Returns NULL, or the name of a part that holds what no death could have left there. A node whose
 * recorded name is unusable only loses that, as it can be found without. */
const char *dn_kept_vet(struct dn_kept *kept);
