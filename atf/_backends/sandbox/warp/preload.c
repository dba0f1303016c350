/*
 * The sandbox's clock for every dynamically linked program, through /etc/ld.so.preload.
 *
 * Reading a clock adds the skew. Since the rate varies, a wait is cut into slices, none of which
 * can pass the deadline by more than the slack, even at full rate. Kernel timers cannot be sliced:
 * they assume full rate.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

typedef int64_t ns_t;
#define MICROSECOND 1000LL
#define MILLISECOND 1000000LL
#define SECOND 1000000000LL
#define LONGEST_SECONDS (1LL << 32) /* keeps nanoseconds from overflowing */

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
	errno = saved;
}

/* On x86-64, plain dlsym may find obsolete versions of condition variables and timers. */
static void *find_next(const char *name)
{
	void *function = NULL;

	if (!strncmp(name, "pthread_cond_", 13))
		function = dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2");
	else if (!strcmp(name, "timer_settime"))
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

	return (page->rate - 1) * ((ns_t) (word >> 32) * MILLISECOND - (unused > 0 ? unused : 0));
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

/* The kernel dates files by the host's clock, and slurmctld compares its state's with its own. */
int fsync(int fd)
{
	int saved = errno;

	if (!strcmp(program_invocation_short_name, "slurmctld"))
		futimens(fd, (struct timespec[]) { { .tv_nsec = UTIME_OMIT }, to_spec(now(CLOCK_REALTIME)) });
	errno = saved;
	return REAL(fsync)(fd);
}

/* ---- Waiting ---- */

static ns_t after(ns_t duration)
{
	return now(CLOCK_MONOTONIC) + duration;
}

static ns_t left_until(ns_t deadline)
{
	ns_t left = deadline - now(CLOCK_MONOTONIC);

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

#define SLICE_MS ((slice(deadline) + MILLISECOND - 1) / MILLISECOND)
#define SLICE_SPEC (&(struct { struct timespec s; }) { to_spec(slice(deadline)) }.s)
#define SLICE_END(clock) \
	(&(struct { struct timespec s; }) { to_spec(host_time(clock) + slice(deadline)) }.s)

/* Repeats a call, which uses one of the slices above, for as long as it merely expires. */
#define UNTIL(when, call, expired) ({ \
	ns_t deadline = (when); \
	int status; \
	do status = (call); while ((expired) && left_until(deadline)); \
	status; })

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time, struct timespec *left)
{
	if (is_cpu_clock(clock) || time->tv_sec < 0 || time->tv_nsec < 0 || time->tv_nsec >= SECOND)
		return REAL(clock_nanosleep)(clock, flags, time, left);
	ns_t end = flags & TIMER_ABSTIME ? at(clock, time) : after(from_spec(time));
	int error = UNTIL(end, REAL(clock_nanosleep)(CLOCK_MONOTONIC, 0, SLICE_SPEC, NULL), !status);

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

int poll(struct pollfd *fds, nfds_t count, int timeout)
{
	if (timeout <= 0)
		return REAL(poll)(fds, count, timeout);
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
static unsigned signal_counts[8191];
#define SIGNALS(cond) (&signal_counts[(uintptr_t) (cond) % 8191])

#define UNTIL_SIGNALLED(cond, when, call) ({ \
	unsigned seen = __atomic_load_n(SIGNALS(cond), __ATOMIC_ACQUIRE); \
	ns_t end = (when); \
	int error = UNTIL(end, call, status == ETIMEDOUT && \
			  seen == __atomic_load_n(SIGNALS(cond), __ATOMIC_ACQUIRE)); \
	error == ETIMEDOUT && left_until(end) ? 0 : error; })

int pthread_cond_signal(pthread_cond_t *cond)
{
	__atomic_add_fetch(SIGNALS(cond), 1, __ATOMIC_RELEASE);
	return REAL(pthread_cond_signal)(cond);
}

int pthread_cond_broadcast(pthread_cond_t *cond)
{
	__atomic_add_fetch(SIGNALS(cond), 1, __ATOMIC_RELEASE);
	return REAL(pthread_cond_broadcast)(cond);
}

int pthread_cond_timedwait(pthread_cond_t *restrict cond, pthread_mutex_t *restrict mutex,
			   const struct timespec *restrict time)
{
	clockid_t clock = clock_of(time);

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

int timer_settime(timer_t id, int flags, const struct itimerspec *restrict timer,
		  struct itimerspec *restrict old)
{
	struct itimerspec relative = host_timer(timer, flags & TIMER_ABSTIME);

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
