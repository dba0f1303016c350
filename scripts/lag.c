/*
 * Makes a Slurm program late. lag.py links it in, and defines PERCENT, LEAST_MS, MOST_MS and
 * ANYWHERE. Delays pass on the cluster's clock, so a warp shortens them.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#define SLURMDBD_PORT 6819
#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static __typeof__(&connect) real_connect;
static __typeof__(&write) real_write;
static __typeof__(&pthread_create) real_pthread_create;

static void lag(void)
{
    int saved = errno;
    unsigned dice[2];
    if (getrandom(dice, sizeof dice, 0) == sizeof dice && dice[0] % 100 < PERCENT) {
        long ms = LEAST_MS + dice[1] % (MOST_MS - LEAST_MS + 1);
        nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL);
    }
    errno = saved;
}

/* The connection to slurmdbd stays open, and each message on it begins with its length. */
static int begins_accounting_message(int fd, size_t size)
{
    struct sockaddr_in peer;
    return size == 4 && !getpeername(fd, &peer, &(socklen_t){sizeof peer}) &&
           peer.sin_family == AF_INET && peer.sin_port == htons(SLURMDBD_PORT);
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
    if (address.__sockaddr__->sa_family == AF_INET || ANYWHERE)
        lag();
    return (real_connect ?: NEXT(connect))(fd, address, size);
}

ssize_t write(int fd, const void *data, size_t size)
{
    /* srun writes a job's output line by line, and would never end. */
    if (begins_accounting_message(fd, size) || (ANYWHERE && fd != STDOUT_FILENO))
        lag();
    return (real_write ?: NEXT(write))(fd, data, size);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *), void *with)
{
    if (ANYWHERE)
        lag();
    return (real_pthread_create ?: NEXT(pthread_create))(thread, how, run, with);
}

/* Later than any constructor, such as the one that sets up a warped clock. */
int __libc_start_main(void *main, int argc, char **argv, void *a, void *b, void *c, void *d)
{
    /* Now, as dlsym is not safe in a signal handler or after a fork. */
    real_connect = NEXT(connect);
    real_write = NEXT(write);
    real_pthread_create = NEXT(pthread_create);
    lag();
    return NEXT(__libc_start_main)(main, argc, argv, a, b, c, d);
}

__attribute__((destructor)) static void end(void)
{
    lag();
}
