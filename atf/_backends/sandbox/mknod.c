/* Preloaded into slurmd, so that a plugin which creates a device file gets a placeholder. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int mknod(const char *path, mode_t mode, dev_t device)
{
	long status = syscall(SYS_mknodat, AT_FDCWD, path, mode, (unsigned) device);

	if (status < 0 && errno == EPERM && S_ISCHR(mode))
		status = syscall(SYS_mknodat, AT_FDCWD, path, S_IFREG | (mode & ~S_IFMT), 0);
	return status;
}
