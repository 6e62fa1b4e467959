/* Tries what a shell can't, for the tests of the sandboxes.
 *
 *   probe landlock           prints the kernel's version of Landlock
 *   probe connect TARGET...  prints "reached" or "blocked" for each loopback port or Unix socket
 *   probe serve PORT         says "served" to every client
 *   probe own                connects to a listener of its own, and writes through a pseudo-terminal
 *   probe label PATH         sets an attribute of a file to its first line of input
 *   probe hold MIB           fills that much memory, and waits
 *   probe old PROGRAM...     runs a program as on a kernel that can't intercept system calls
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <unistd.h>

static struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

static int reaches_port(int port) {
    struct sockaddr_in address = loopback(port);
    return connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&address, sizeof address) == 0;
}

static int reaches_socket(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strncpy(address.sun_path, path, sizeof address.sun_path - 1);
    return connect(socket(AF_UNIX, SOCK_STREAM, 0), (struct sockaddr *)&address, sizeof address) == 0;
}

/* Gives the listener, and sets the port if it was 0. */
static int listen_on(int *port) {
    struct sockaddr_in address = loopback(*port);
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, size) || listen(listener, 8) ||
        getsockname(listener, (struct sockaddr *)&address, &size)) {
        perror("listen");
        exit(1);
    }
    *port = ntohs(address.sin_port);
    return listener;
}

static int has_terminal(void) {
    char letter = 0;
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    if (master < 0 || grantpt(master) || unlockpt(master)) return 0;
    return write(open(ptsname(master), O_RDWR | O_NOCTTY), "x", 1) == 1 && read(master, &letter, 1) == 1 && letter == 'x';
}

static int forbid_listeners(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_seccomp, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, SECCOMP_FILTER_FLAG_NEW_LISTENER, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {.len = sizeof steps / sizeof *steps, .filter = steps};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

int main(int count, char **words) {
    int number = count > 2 ? atoi(words[2]) : 0;
    if (!strcmp(words[1], "landlock")) {
        long version = syscall(444, NULL, 0, 1);
        printf("%ld\n", version < 0 ? 0 : version);
    } else if (!strcmp(words[1], "connect")) {
        for (int nth = 2; nth < count; nth++) {
            int is_reached = strchr(words[nth], '/') ? reaches_socket(words[nth]) : reaches_port(atoi(words[nth]));
            puts(is_reached ? "reached" : "blocked");
        }
    } else if (!strcmp(words[1], "serve")) {
        for (int listener = listen_on(&number);;) {
            int client = accept(listener, NULL, NULL);
            dprintf(client, "served\n");
            close(client);
        }
    } else if (!strcmp(words[1], "own")) {
        listen_on(&number);
        printf("port %d, terminal %d\n", reaches_port(number), has_terminal());
    } else if (!strcmp(words[1], "label")) {
        char line[200] = "";
        return !fgets(line, sizeof line, stdin) || setxattr(words[2], "user.label", line, strlen(line), 0);
    } else if (!strcmp(words[1], "old")) {
        return forbid_listeners() || execv(words[2], words + 2);
    } else {
        volatile char *memory = malloc((size_t)number << 20);
        for (size_t at = 0; at < (size_t)number << 20; at += 4096) memory[at] = 1;
        pause();
    }
    return 0;
}
