/* Telling a program that its open file has lost something, such as a lock, with a dead service.
 *
 * Writes and fsync give EIO from then on, so that nothing is written under a lock that another host
 * may have had. Once that has been reported, the next lock or unlock through the handle ends it.
 * Until it has been, close gives EIO too.
 */
#pragma once

#include "service/files/state.h"

/* Marks the handle, and the others of its open file. */
void dn_handle_lose(struct dn_files *files, dn_handle_id handle);

/* These return 0 or -EIO, for a handle that the caller may use. */
int dn_loss_report(struct dn_files *files, dn_handle_id handle);
int dn_loss_report_at_close(struct dn_files *files, dn_handle_id handle);

void dn_loss_acknowledge(struct dn_files *files, dn_handle_id handle);

/* While a handle is in doubt, a restart counts as a loss. */
void dn_loss_set_doubt(struct dn_files *files, dn_handle_id handle, bool doubt);
bool dn_loss_in_doubt(struct dn_files *files, dn_handle_id handle);
void dn_losses_recover(struct dn_files *files);
