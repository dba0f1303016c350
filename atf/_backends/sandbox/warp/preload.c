/*
 * The sandbox's clock for every dynamically linked program, through /etc/ld.so.preload.
 *
 * Reading a clock adds the skew. Since the rate varies, a wait is cut into slices, none of which
 * can pass the deadline by more than the slack, even at full rate. Kernel timers cannot be sliced:
 * they assume full rate. What a clock that can also jump needs is in jumps.h.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

typedef int64_t ns_t;
#define MICROSECOND 1000LL
#define MILLISECOND 1000000LL
#define SECOND 1000000000LL
#define LONGEST_SECONDS (1LL << 32) /* keeps nanoseconds from overflowing */

#include "jumps.h"

/* As page.py writes it. */
struct page {
	double rate;
	ns_t origin;
	uint64_t granted_and_end;
	uint64_t slack_ms;
};
static const struct page unwarped = { .rate = 1 };
static const struct page *page = &unwarped;

__attribute__((constructor)) static void map_page(void)
{
	int saved = errno, fd = open("/run/atf/clock", O_RDONLY | O_CLOEXEC);

	if (fd >= 0) {
		void *mapped = mmap(NULL, sizeof(*page), PROT_READ, MAP_SHARED, fd, 0);
		if (mapped != MAP_FAILED)
			page = mapped;
		close(fd);
	}
	map_board();
	errno = saved;
}

/* On x86-64, plain dlsym may find obsolete versions of condition variables and timers. */
static void *find_next(const char *name)
{
	void *function = NULL;

	if (!strncmp(name, "pthread_cond_", 13))
		function = dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2");
	else if (!strncmp(name, "timer_", 6))
		function = dlvsym(RTLD_NEXT, name, "GLIBC_2.3.3");
	return function ? function : dlsym(RTLD_NEXT, name);
}

#define REAL(name) ({ \
	static __typeof__(name) *next; \
	next ? next : (next = find_next(#name)); })

/* ---- Reading the time ---- */

static ns_t from_spec(const struct timespec *time)
{
	return (time->tv_sec < LONGEST_SECONDS ? time->tv_sec : LONGEST_SECONDS) * SECOND + time->tv_nsec;
}

static struct timespec to_spec(ns_t time)
{
	return (struct timespec) { time / SECOND, time % SECOND };
}

static ns_t from_val(const struct timeval *time)
{
	return from_spec(&(struct timespec) { time->tv_sec, time->tv_usec * MICROSECOND });
}

static struct timeval to_val(ns_t time)
{
	return (struct timeval) { time / SECOND, time % SECOND / MICROSECOND };
}

static ns_t host_time(clockid_t clock)
{
	struct timespec time;

	REAL(clock_gettime)(clock, &time);
	return from_spec(&time);
}

static ns_t skew(void)
{
	uint64_t word = __atomic_load_n(&page->granted_and_end, __ATOMIC_ACQUIRE);
	ns_t unused = (uint32_t) word * MILLISECOND - (host_time(CLOCK_MONOTONIC) - page->origin);
	ns_t fast = (ns_t) (word >> 32) * MILLISECOND - (unused > 0 ? unused : 0);

	return jumped() + (ns_t) ((page->rate - 1) * fast);
}

static ns_t now(clockid_t clock)
{
	return skew() + host_time(clock);
}

static int is_cpu_clock(clockid_t clock)
{
	return clock < 0 || clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID;
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
	int status = REAL(clock_gettime)(clock, time);

	if (!status && !is_cpu_clock(clock))
		*time = to_spec(from_spec(time) + skew());
	return status;
}

int gettimeofday(struct timeval *restrict time, void *restrict zone)
{
	if (zone)
		memset(zone, 0, sizeof(struct timezone));
	*time = to_val(now(CLOCK_REALTIME));
	return 0;
}

time_t time(time_t *result)
{
	time_t seconds = now(CLOCK_REALTIME) / SECOND;

	return result ? *result = seconds : seconds;
}

int timespec_get(struct timespec *time, int base)
{
	*time = to_spec(now(CLOCK_REALTIME));
	return base;
}

/* Or the boot time would advance, and slurmctld would see its nodes reboot. */
int sysinfo(struct sysinfo *info)
{
	int status = REAL(sysinfo)(info);

	if (!status)
		info->uptime = now(CLOCK_BOOTTIME) / SECOND;
	return status;
}

/* ---- File times ---- */

/* The kernel dates files by the host's clock. These are the ones that Slurm compares with its own. */
#define MODIFIED_NOW ((struct timespec[]) { { .tv_nsec = UTIME_OMIT }, to_spec(now(CLOCK_REALTIME)) })

/* The controller's state. */
int fsync(int fd)
{
	int saved = errno;

	if (!strcmp(program_invocation_short_name, "slurmctld"))
		futimens(fd, MODIFIED_NOW);
	errno = saved;
	return REAL(fsync)(fd);
}

/* A step's socket. slurmd deletes one that seems old when it refuses, as it does at the step's end. */
int listen(int fd, int backlog)
{
	struct sockaddr_un own = { 0 };
	int saved = errno;

	if (!getsockname(fd, (struct sockaddr *) &own, &(socklen_t) { sizeof(own) - 1 }) &&
	    own.sun_family == AF_UNIX && own.sun_path[0] == '/')
		utimensat(AT_FDCWD, own.sun_path, MODIFIED_NOW, 0);
	errno = saved;
	return REAL(listen)(fd, backlog);
}

/* ---- Waiting ---- */

/* What deadlines are measured on. A jump must not time out the database's idle connections. */
static ns_t waiting_time(void)
{
	return now(CLOCK_MONOTONIC) - (program == DATABASE ? jumped() : 0);
}

static ns_t after(ns_t duration)
{
	return waiting_time() + duration;
}

static ns_t left_until(ns_t deadline)
{
	ns_t left = deadline - waiting_time();

	return left > 0 ? left : 0;
}

static ns_t at(clockid_t clock, const struct timespec *time)
{
	return after(from_spec(time) - now(clock));
}

/* Some objects do not tell their clock. No machine has been up for thirty years. */
static clockid_t clock_of(const struct timespec *time)
{
	return time->tv_sec > SECOND ? CLOCK_REALTIME : CLOCK_MONOTONIC;
}

/* The host's nanoseconds to wait next. The slack spares a slowed clock many tiny slices. */
static ns_t slice(ns_t deadline)
{
	ns_t left = left_until(deadline);
	ns_t most = left / page->rate + __atomic_load_n(&page->slack_ms, __ATOMIC_RELAXED) * MILLISECOND;

	return left < most ? left : most;
}

/*
 * The same for a wait that cannot hear the bell. All such waits look up at the same moments, which
 * leaves the sandbox at rest in between.
 */
static ns_t deaf_slice(ns_t deadline)
{
	ns_t most = slice(deadline), period = 10 * MILLISECOND;

	if (!board || program == DATABASE)
		return most;
	ns_t until_next = period - host_time(CLOCK_MONOTONIC) % period;

	return most < until_next ? most : until_next;
}

#define SPEC(time) (&(struct { struct timespec s; }) { to_spec(time) }.s)
#define IN_MS(time) (((time) + MILLISECOND - 1) / MILLISECOND)
#define SLICE_MS IN_MS(deaf_slice(deadline))
#define SLICE_SPEC SPEC(deaf_slice(deadline))
#define SLICE_END(clock) SPEC(host_time(clock) + deaf_slice(deadline))

/* Repeats a call, which uses one of the slices above, for as long as it merely expires. */
#define POSTED_UNTIL(waiting, when, call, expired) ({ \
	ns_t deadline = (when); \
	int status; \
	do post(waiting, deadline), status = (call); while ((expired) && left_until(deadline)); \
	post(NOTHING, 0); \
	status; })
#define UNTIL(...) POSTED_UNTIL(program == USER ? USER_WAIT : SLURM_ANSWER, __VA_ARGS__)
/* For Slurm's event loops, which do nothing when they expire. eio.c's is known by its time-out. */
#define UNTIL_IDLY(...) POSTED_UNTIL(NOTHING, __VA_ARGS__)
#define EIO_IDLE_MS 60000

/* One slice of a sleep. Returns 0 or EINTR. */
static int doze(ns_t deadline)
{
	if (!board)
		return REAL(clock_nanosleep)(CLOCK_MONOTONIC, 0, SPEC(slice(deadline)), NULL);
	uint32_t heard = rings();

	return listen_until(SPEC(host_time(CLOCK_MONOTONIC) + slice(deadline)), heard, 0);
}

/*
 * In 22.05, slurmctld's main loop counts ten short sleeps to a second. So what a thread of
 * Slurm's has overslept in a jump, up to a second, spares it as many more sleeps of that length.
 */
static __thread struct { ns_t length, left; } overslept __attribute__((tls_model("initial-exec")));

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time, struct timespec *left)
{
	if (is_cpu_clock(clock) || time->tv_sec < 0 || time->tv_nsec < 0 || time->tv_nsec >= SECOND)
		return REAL(clock_nanosleep)(clock, flags, time, left);
	ns_t end = flags & TIMER_ABSTIME ? at(clock, time) : after(from_spec(time));
	ns_t length = from_spec(time), jumped_before = jumped();

	if (length && length == overslept.length && (overslept.left -= length) >= 0)
		return 0;
	int error = POSTED_UNTIL(program == USER ? USER_WAIT : SLURM_SLEEP, end, doze(end), !status);
	ns_t late = program == SLURM && jumped() != jumped_before ? waiting_time() - end : 0;

	overslept.length = length;
	overslept.left = late < SECOND ? late : SECOND - 1;
	if (error && left && !(flags & TIMER_ABSTIME))
		*left = to_spec(left_until(end));
	return error;
}

int nanosleep(const struct timespec *time, struct timespec *left)
{
	int error = clock_nanosleep(CLOCK_MONOTONIC, 0, time, left);

	return error ? (errno = error, -1) : 0;
}

int usleep(useconds_t microseconds)
{
	struct timespec time = to_spec(microseconds * MICROSECOND);

	return nanosleep(&time, NULL);
}

unsigned sleep(unsigned seconds)
{
	struct timespec time = { seconds, 0 };

	return nanosleep(&time, &time) ? time.tv_sec : 0;
}

/* The rest of a message may wait for TCP's delayed acknowledgement, and each jump for that. */
static void hurry_sender(int fd)
{
	int saved = errno;

	setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &(int) { 1 }, sizeof(int));
	errno = saved;
}

int poll(struct pollfd *fds, nfds_t count, int timeout)
{
	if (timeout <= 0)
		return REAL(poll)(fds, count, timeout);
	if (program == SLURM && count == 1)
		hurry_sender(fds->fd);
	if (program == SLURM && timeout == EIO_IDLE_MS)
		return UNTIL_IDLY(after(timeout * MILLISECOND),
				  REAL(poll)(fds, count, IN_MS(slice(deadline))), !status);
	return UNTIL(after(timeout * MILLISECOND), REAL(poll)(fds, count, SLICE_MS), !status);
}

/* What a fortified program calls in place of poll. */
int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t size)
{
	return poll(fds, count, timeout);
}

int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask)
{
	if (!timeout)
		return REAL(ppoll)(fds, count, timeout, mask);
	return UNTIL(after(from_spec(timeout)), REAL(ppoll)(fds, count, SLICE_SPEC, mask), !status);
}

int epoll_pwait(int fd, struct epoll_event *events, int count, int timeout, const sigset_t *mask)
{
	if (timeout <= 0)
		return REAL(epoll_pwait)(fd, events, count, timeout, mask);
	if (program == SLURM)
		return UNTIL_IDLY(after(timeout * MILLISECOND),
				  REAL(epoll_pwait)(fd, events, count, IN_MS(slice(deadline)), mask),
				  !status);
	return UNTIL(after(timeout * MILLISECOND),
		     REAL(epoll_pwait)(fd, events, count, SLICE_MS, mask), !status);
}

int epoll_wait(int fd, struct epoll_event *events, int count, int timeout)
{
	return epoll_pwait(fd, events, count, timeout, NULL);
}

int pselect(int count, fd_set *restrict in, fd_set *restrict out, fd_set *restrict odd,
	    const struct timespec *restrict timeout, const sigset_t *restrict mask)
{
	fd_set *sets[] = { in, out, odd }, asked[3];
	size_t size = (count + NFDBITS - 1) / NFDBITS * sizeof(fd_mask);

	if (!timeout || size > sizeof(fd_set))
		return REAL(pselect)(count, in, out, odd, timeout, mask);
	for (int i = 0; i < 3; i++)
		if (sets[i])
			memcpy(&asked[i], sets[i], size);
	return UNTIL(after(from_spec(timeout)), ({
		for (int i = 0; i < 3; i++) /* An expired slice has emptied them. */
			if (sets[i])
				memcpy(sets[i], &asked[i], size);
		REAL(pselect)(count, in, out, odd, SLICE_SPEC, mask);
	}), !status);
}

int select(int count, fd_set *restrict in, fd_set *restrict out, fd_set *restrict odd,
	   struct timeval *restrict timeout)
{
	if (!timeout)
		return pselect(count, in, out, odd, NULL, NULL);
	struct timespec duration = to_spec(from_val(timeout));
	ns_t end = after(from_spec(&duration));
	int ready = pselect(count, in, out, odd, &duration, NULL);

	*timeout = to_val(left_until(end));
	return ready;
}

int sigtimedwait(const sigset_t *restrict set, siginfo_t *restrict info,
		 const struct timespec *restrict timeout)
{
	if (!timeout)
		return REAL(sigtimedwait)(set, info, timeout);
	return UNTIL(after(from_spec(timeout)), REAL(sigtimedwait)(set, info, SLICE_SPEC),
		     status < 0 && errno == EAGAIN);
}

#if __GLIBC_PREREQ(2, 30)
int sem_clockwait(sem_t *restrict sem, clockid_t clock, const struct timespec *restrict time)
{
	return UNTIL(at(clock, time), REAL(sem_clockwait)(sem, clock, SLICE_END(clock)),
		     status && errno == ETIMEDOUT);
}
#endif

int sem_timedwait(sem_t *restrict sem, const struct timespec *restrict time)
{
	return UNTIL(at(CLOCK_REALTIME, time), REAL(sem_timedwait)(sem, SLICE_END(CLOCK_REALTIME)),
		     status && errno == ETIMEDOUT);
}

int pthread_mutex_timedlock(pthread_mutex_t *restrict mutex, const struct timespec *restrict time)
{
	return UNTIL(at(CLOCK_REALTIME, time),
		     REAL(pthread_mutex_timedlock)(mutex, SLICE_END(CLOCK_REALTIME)),
		     status == ETIMEDOUT);
}

/* A signal between two slices finds no waiter. Counting signals keeps it from being lost. */
static struct condition { unsigned signals, listeners; } conditions[8191];
#define CONDITION(cond) (&conditions[(uintptr_t) (cond) % 8191])
#define SIGNALS(cond) __atomic_load_n(&CONDITION(cond)->signals, __ATOMIC_SEQ_CST)

#define UNTIL_SIGNALLED(cond, when, call) ({ \
	unsigned seen = SIGNALS(cond); \
	ns_t end = (when); \
	int error = UNTIL(end, call, status == ETIMEDOUT && seen == SIGNALS(cond)); \
	error == ETIMEDOUT && left_until(end) ? 0 : error; })

static void count_signal(pthread_cond_t *cond)
{
	__atomic_add_fetch(&CONDITION(cond)->signals, 1, __ATOMIC_SEQ_CST);
	if (__atomic_load_n(&CONDITION(cond)->listeners, __ATOMIC_SEQ_CST))
		ring(TONE_OF(cond));
}

int pthread_cond_signal(pthread_cond_t *cond)
{
	count_signal(cond);
	return REAL(pthread_cond_signal)(cond);
}

int pthread_cond_broadcast(pthread_cond_t *cond)
{
	count_signal(cond);
	return REAL(pthread_cond_broadcast)(cond);
}

struct listener { pthread_cond_t *cond; pthread_mutex_t *mutex; };

static void stop_listening(void *argument)
{
	struct listener *listener = argument;

	__atomic_sub_fetch(&CONDITION(listener->cond)->listeners, 1, __ATOMIC_SEQ_CST);
	pthread_mutex_lock(listener->mutex);
}

/* Slurm's timers are condition waits, so each jump waits for them. They use the bell instead. */
static int listen_for_signal(pthread_cond_t *cond, pthread_mutex_t *mutex, ns_t deadline)
{
	struct listener listener = { cond, mutex };
	unsigned seen = SIGNALS(cond);

	__atomic_add_fetch(&CONDITION(cond)->listeners, 1, __ATOMIC_SEQ_CST);
	pthread_mutex_unlock(mutex);
	pthread_cleanup_push(stop_listening, &listener);
	for (uint32_t heard = rings(); seen == SIGNALS(cond) && left_until(deadline); heard = rings())
		listen_until(SPEC(host_time(CLOCK_MONOTONIC) + slice(deadline)), heard, TONE_OF(cond));
	pthread_cleanup_pop(1);
	return seen == SIGNALS(cond) ? ETIMEDOUT : 0;
}

int pthread_cond_timedwait(pthread_cond_t *restrict cond, pthread_mutex_t *restrict mutex,
			   const struct timespec *restrict time)
{
	clockid_t clock = clock_of(time);

	if (program == SLURM)
		return listen_for_signal(cond, mutex, at(clock, time));
	return UNTIL_SIGNALLED(cond, at(clock, time),
			       REAL(pthread_cond_timedwait)(cond, mutex, SLICE_END(clock)));
}

#if __GLIBC_PREREQ(2, 30)
int pthread_cond_clockwait(pthread_cond_t *restrict cond, pthread_mutex_t *restrict mutex,
			   clockid_t clock, const struct timespec *restrict time)
{
	return UNTIL_SIGNALLED(cond, at(clock, time),
			       REAL(pthread_cond_clockwait)(cond, mutex, clock, SLICE_END(clock)));
}
#endif

/* ---- Kernel timers ---- */

/* Zero disarms a timer, so nothing else may become zero. */
static ns_t at_full_rate(ns_t duration)
{
	return duration ? duration / page->rate + MICROSECOND : 0;
}

static struct itimerspec host_timer(const struct itimerspec *timer, int absolute)
{
	const struct timespec *first = &timer->it_value;
	ns_t delay = from_spec(first);

	if (absolute && delay)
		delay = left_until(at(clock_of(first), first)) + 1;
	return (struct itimerspec) {
		.it_interval = to_spec(at_full_rate(from_spec(&timer->it_interval))),
		.it_value = to_spec(at_full_rate(delay)),
	};
}

/*
 * The kernel knows nothing of jumps. So a thread waits beside the one-shot timer of a program such
 * as timeout(1), and has it expire when a jump has reached its deadline.
 */
static unsigned armings[2];
struct shadow { int is_alarm; timer_t id; unsigned arming; ns_t deadline; };

static void *follow_timer(void *argument)
{
	struct shadow *shadow = argument;
	unsigned *arming = &armings[shadow->is_alarm];
	struct itimerval alarm, alarm_now = { .it_value.tv_usec = 1 };
	struct itimerspec timer, timer_now = { .it_value.tv_nsec = 1 };

	for (uint32_t heard = rings(); *arming == shadow->arming; heard = rings()) {
		if (left_until(shadow->deadline)) {
			post(USER_WAIT, shadow->deadline);
			listen_until(SPEC(host_time(CLOCK_MONOTONIC) + slice(shadow->deadline)), heard,
				     TONE_OF(arming));
			continue;
		}
		if (shadow->is_alarm && !getitimer(ITIMER_REAL, &alarm) && from_val(&alarm.it_value))
			REAL(setitimer)(ITIMER_REAL, &alarm_now, NULL);
		if (!shadow->is_alarm && !REAL(timer_gettime)(shadow->id, &timer) &&
		    from_spec(&timer.it_value))
			REAL(timer_settime)(shadow->id, 0, &timer_now, NULL);
		break;
	}
	post(NOTHING, 0);
	free(shadow);
	return NULL;
}

/* `delay` is in the host's time, and 0 for a timer that is disarmed or repeats. */
static void shadow_timer(int is_alarm, timer_t id, ns_t delay)
{
	if (!board || program != USER || !REAL(pthread_create))
		return;
	unsigned arming = __atomic_add_fetch(&armings[is_alarm], 1, __ATOMIC_SEQ_CST);
	struct shadow *shadow = delay ? malloc(sizeof(*shadow)) : NULL;
	sigset_t all, before;
	pthread_t thread;

	ring(TONE_OF(&armings[is_alarm]));
	if (!shadow)
		return;
	*shadow = (struct shadow) { is_alarm, id, arming, after(delay * page->rate) };
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);
	if (REAL(pthread_create)(&thread, NULL, follow_timer, shadow))
		free(shadow);
	else
		REAL(pthread_detach)(thread);
	sigprocmask(SIG_SETMASK, &before, NULL);
}

int timer_settime(timer_t id, int flags, const struct itimerspec *restrict timer,
		  struct itimerspec *restrict old)
{
	struct itimerspec relative = host_timer(timer, flags & TIMER_ABSTIME);

	shadow_timer(0, id, from_spec(&relative.it_interval) ? 0 : from_spec(&relative.it_value));
	return REAL(timer_settime)(id, 0, &relative, old);
}

int timerfd_settime(int fd, int flags, const struct itimerspec *timer, struct itimerspec *old)
{
	struct itimerspec relative = host_timer(timer, flags & TFD_TIMER_ABSTIME);

	return REAL(timerfd_settime)(fd, 0, &relative, old);
}

int setitimer(__itimer_which_t which, const struct itimerval *restrict timer,
	      struct itimerval *restrict old)
{
	if (which != ITIMER_REAL || !timer)
		return REAL(setitimer)(which, timer, old);
	struct itimerval faster = {
		.it_interval = to_val(at_full_rate(from_val(&timer->it_interval))),
		.it_value = to_val(at_full_rate(from_val(&timer->it_value))),
	};
	int status = REAL(setitimer)(which, &faster, old);

	shadow_timer(1, NULL, from_val(&faster.it_interval) ? 0 : from_val(&faster.it_value));
	if (!status && old)
		old->it_value = to_val(from_val(&old->it_value) * page->rate);
	return status;
}

unsigned alarm(unsigned seconds)
{
	struct itimerval old, timer = { .it_value.tv_sec = seconds };

	setitimer(ITIMER_REAL, &timer, &old);
	return old.it_value.tv_sec + (old.it_value.tv_usec > 0);
}
