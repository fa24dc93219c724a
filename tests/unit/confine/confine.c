/* Each case confines a child as the service confines itself, and has a new thread of it try things
 * on the test's own files and process. */
#include "service/confine/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "support/layers.h"
#include "support/scratch.h"

/* cmocka cannot fail in a child. */
#define EXPECT(condition) ((condition) ? (void)0 : unexpected(__LINE__, #condition))
#define REFUSED(call, code) EXPECT((call) < 0 && errno == (code))

struct trial {
	bool dir, ceph;
	int hidden_call;			       /* or 0: the kernel seems to lack it */
	void (*first)(void), (*before_entering)(void); /* or NULL */
	void (*body)(const struct dn_confinement *confinement);
	struct dn_confinement confinement;
};

static void unexpected(int line, const char *condition)
{
	dprintf(STDERR_FILENO, "line %d: not so: %s; errno is %d\n", line, condition, errno);
	_exit(EXIT_FAILURE);
}

static void call_hide(int call)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

	EXPECT(!seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), call, 0));
	/* libseccomp falls back on this. */
	if (call == SCMP_SYS(seccomp))
		EXPECT(!seccomp_rule_add(filter, SCMP_ACT_ERRNO(EINVAL), SCMP_SYS(prctl), 1,
					 SCMP_A0(SCMP_CMP_EQ, PR_SET_SECCOMP)));
	EXPECT(!seccomp_load(filter));
}

static void *body_run(void *argument)
{
	const struct trial *trial = argument;

	trial->body(&trial->confinement);
	_exit(EXIT_SUCCESS);
}

static void child_run(struct trial *trial, const char *path)
{
	pthread_t thread;

	EXPECT(!chdir(path));
	if (trial->hidden_call)
		call_hide(trial->hidden_call);
	if (trial->first)
		trial->first();
	dn_confinement_begin(&trial->confinement, trial->dir, trial->ceph);
	dn_confinement_allow(&trial->confinement, "backend", DN_REACH_BACKEND);
	dn_confinement_allow(&trial->confinement, "settings", DN_REACH_READ);
	if (trial->before_entering)
		trial->before_entering();
	EXPECT(!dn_confinement_enter(&trial->confinement, NULL));
	EXPECT(!pthread_create(&thread, NULL, body_run, trial));
	pthread_join(thread, NULL);
}

static void trial_run(struct trial trial)
{
	char *path = scratch_create();
	struct dn_layer *disk = scratch_layer(path);
	int status;

	put_file(disk, "/backend/dir/file", "");
	put_file(disk, "/settings/file", "");
	put_file(disk, "/outside", "");

	pid_t child = fork();

	if (!child)
		child_run(&trial, path);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	DN_CALL(disk, destroy);
	scratch_remove(path);
}

static void files_try(const struct dn_confinement *confinement)
{
	EXPECT(confinement->landlock);
	EXPECT(open("backend/dir/file", O_RDWR | O_TRUNC) >= 0);
	EXPECT(!rename("backend/dir/file", "backend/moved"));
	EXPECT(open("settings/file", O_RDONLY) >= 0);
	REFUSED(open("settings/file", O_WRONLY), EACCES);
	REFUSED(unlink("settings/file"), EACCES);
	REFUSED(open("outside", O_RDONLY), EACCES);
	REFUSED(open("new", O_WRONLY | O_CREAT, 0600), EACCES);
	EXPECT(linkat(AT_FDCWD, "outside", AT_FDCWD, "backend/link", 0) < 0);
}

static void calls_try(const struct dn_confinement *confinement)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
	char *const words[] = {"false", NULL};

	EXPECT(confinement->seccomp);
	REFUSED(execv("/bin/false", words), ENOSYS);
	REFUSED(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0), ENOSYS);
	REFUSED(unshare(CLONE_NEWNS), ENOSYS);
	REFUSED(kill(getppid(), 0), ENOSYS);
	REFUSED(syscall(SYS_capset, &header, none), ENOSYS);
	REFUSED(open_by_handle_at(AT_FDCWD, &(struct file_handle){0}, O_PATH), ENOSYS);
	EXPECT((socket(AF_INET, SOCK_STREAM, 0) >= 0) == confinement->ceph);
	EXPECT(!chmod("backend", 0700) == confinement->dir);
}

static int worker_open(struct io_uring *ring, const char *path)
{
	struct io_uring_sqe *entry = io_uring_get_sqe(ring);
	struct io_uring_cqe *completion = NULL;

	io_uring_prep_openat(entry, AT_FDCWD, path, O_RDONLY, 0);
	entry->flags |= IOSQE_ASYNC;
	EXPECT(io_uring_submit(ring) == 1 && !io_uring_wait_cqe(ring, &completion));

	int result = completion->res;

	io_uring_cqe_seen(ring, completion);
	return result;
}

static void workers_try(const struct dn_confinement *confinement)
{
	struct io_uring ring;

	(void)confinement;
	EXPECT(!io_uring_queue_init(1, &ring, 0));
	EXPECT(worker_open(&ring, "backend/dir/file") >= 0);
	EXPECT(worker_open(&ring, "outside") == -EACCES);
}

/* Of two filters that give errors the later wins. So this one's shows that a call got through. */
static void sync_disarm(void)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

	EXPECT(!seccomp_rule_add(filter, SCMP_ACT_ERRNO(EDOM), SCMP_SYS(sync), 0));
	EXPECT(!seccomp_load(filter));
}

static void sync_try(const struct dn_confinement *confinement)
{
	REFUSED(syscall(SYS_sync), confinement->dir ? EDOM : ENOSYS);
}

static void proc_mount_own(void)
{
	EXPECT(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	EXPECT(!mount("proc", "/proc", "proc", 0, NULL));
}

/* It drops the unused directory entries, as a shortage of memory would. */
static void proc_remount(void)
{
	EXPECT(!mount(NULL, "/proc", NULL, MS_REMOUNT, NULL));
}

static void naming_try(const struct dn_confinement *confinement)
{
	char path[64];

	(void)confinement;
	snprintf(path, sizeof(path), "/proc/self/task/%d/comm", getpid());
	EXPECT(open(path, O_RDWR) >= 0);
}

static void without_landlock_try(const struct dn_confinement *confinement)
{
	json_t *report = dn_confinement_describe(confinement);

	EXPECT(json_is_false(json_object_get(report, "landlock")));
	EXPECT(strstr(json_string_value(json_object_get(report, "lacks")), "no Landlock: "));
	EXPECT(open("outside", O_RDONLY) >= 0);
	calls_try(confinement);
}

static void without_seccomp_try(const struct dn_confinement *confinement)
{
	EXPECT(!confinement->seccomp && strstr(confinement->lacks.text, "no seccomp: "));
	files_try(confinement);
}

static void only_the_files_allowed_can_be_used(void **state)
{
	(void)state;
	trial_run((struct trial){.dir = true, .body = files_try});
}

static void only_the_calls_that_the_backends_need_can_be_made(void **state)
{
	(void)state;
	trial_run((struct trial){.dir = true, .body = calls_try});
	trial_run((struct trial){.ceph = true, .body = calls_try});
}

static void the_workers_of_io_uring_are_confined_too(void **state)
{
	(void)state;
	trial_run((struct trial){.dir = true, .body = workers_try});
}

static void a_backend_with_mounts_inside_can_be_synced(void **state)
{
	(void)state;
	trial_run((struct trial){.dir = true, .first = sync_disarm, .body = sync_try});
	trial_run((struct trial){.ceph = true, .first = sync_disarm, .body = sync_try});
}

static void threads_can_be_named_after_memory_has_run_short(void **state)
{
	(void)state;
	if (geteuid()) {
		print_message("Mounting /proc needs root.\n");
		skip();
	}
	trial_run((struct trial){.ceph = true,
				 .first = proc_mount_own,
				 .before_entering = proc_remount,
				 .body = naming_try});
}

static void what_a_kernel_lacks_is_reported_and_the_rest_holds(void **state)
{
	(void)state;
	trial_run((struct trial){.dir = true,
				 .hidden_call = SCMP_SYS(landlock_create_ruleset),
				 .body = without_landlock_try});
	trial_run((struct trial){
		.dir = true, .hidden_call = SCMP_SYS(seccomp), .body = without_seccomp_try});
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_the_files_allowed_can_be_used),
		cmocka_unit_test(only_the_calls_that_the_backends_need_can_be_made),
		cmocka_unit_test(the_workers_of_io_uring_are_confined_too),
		cmocka_unit_test(a_backend_with_mounts_inside_can_be_synced),
		cmocka_unit_test(threads_can_be_named_after_memory_has_run_short),
		cmocka_unit_test(what_a_kernel_lacks_is_reported_and_the_rest_holds),
	};

	return cmocka_run_group_tests_name("confine", tests, NULL, NULL);
}
