/*
 * The part of preload.c that lets a test move the clock forward. jumps.py is the other side.
 *
 * Each waiting thread posts its deadline on a shared board, so that no jump passes it, and listens
 * to a bell, so that it learns of a jump at once. A wait that the kernel cannot tie to the bell,
 * such as poll, looks up at fixed moments instead.
 */
#include <limits.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/syscall.h>

#define THREAD_IDS (1 << 22) /* the kernel's PID_MAX_LIMIT */

/* As jumps.py reads it. The file is sparse. */
static struct board {
	ns_t jumped;
	uint32_t bell;
	uint32_t highest_thread;
	uint64_t programs_started;
	uint8_t waiting[THREAD_IDS];
	ns_t deadline[THREAD_IDS];
} *board;

/* What a thread waits for. Slurm's condition waits and event loops are not posted. */
enum { NOTHING, USER_WAIT, SLURM_SLEEP, SLURM_ANSWER };

static enum { USER, SLURM, DATABASE } program;

static int is_among(const char *names)
{
	char word[32];

	return snprintf(word, sizeof(word), " %s ", program_invocation_short_name) < (int) sizeof(word) &&
	       strstr(names, word);
}

static void map_board(void)
{
	int fd = open("/run/atf/jumps", O_RDWR | O_CLOEXEC);
	void *mapped;

	if (fd < 0)
		return;
	mapped = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (mapped != MAP_FAILED) {
		madvise(mapped, sizeof(*board), MADV_DONTDUMP);
		board = mapped;
		__atomic_add_fetch(&board->programs_started, 1, __ATOMIC_RELAXED);
	}
	close(fd);
	if (is_among(" slurmctld slurmd slurmstepd slurmscriptd slurmdbd slurmrestd sackd munged"
		     " srun salloc sattach sbatch "))
		program = SLURM;
	else if (is_among(" mariadbd "))
		program = DATABASE;
}

static ns_t jumped(void)
{
	return board ? __atomic_load_n(&board->jumped, __ATOMIC_SEQ_CST) : 0;
}

static void post(int waiting, ns_t deadline)
{
	if (!board || program == DATABASE)
		return;
	uint32_t thread = syscall(SYS_gettid), highest = board->highest_thread;

	while (highest < thread && !__atomic_compare_exchange_n(&board->highest_thread, &highest, thread,
								 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
		;
	board->deadline[thread] = deadline;
	__atomic_store_n(&board->waiting[thread], waiting, __ATOMIC_RELEASE);
}

static uint32_t rings(void)
{
	return __atomic_load_n(&board->bell, __ATOMIC_SEQ_CST);
}

/* The whole sandbox shares the bell. A tone, which is a set of bits, spares most others a wake-up. */
static void ring(uint32_t tone)
{
	int saved = errno;

	__atomic_add_fetch(&board->bell, 1, __ATOMIC_SEQ_CST);
	syscall(SYS_futex, &board->bell, FUTEX_WAKE_BITSET, INT_MAX, NULL, NULL, tone);
	errno = saved;
}

#define JUMP_TONE 1U
#define TONE_OF(object) (JUMP_TONE << (1 + ((uintptr_t) (object) / 8 + getpid()) % 31))

/* Sleeps until the host's monotonic `end`, unless the bell has rung since `heard`. 0 or EINTR. */
static int listen_until(const struct timespec *end, uint32_t heard, uint32_t tone)
{
	int saved = errno, type, error;

	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type); /* Waits can be cancelled. */
	error = syscall(SYS_futex, &board->bell, FUTEX_WAIT_BITSET, heard, end, NULL, JUMP_TONE | tone);
	error = error && errno == EINTR ? EINTR : 0;
	pthread_setcanceltype(type, NULL);
	errno = saved;
	return error;
}

/* Called by jumps.py. */
void atf_jump(ns_t length)
{
	__atomic_add_fetch(&board->jumped, length, __ATOMIC_SEQ_CST);
	ring(JUMP_TONE);
}
