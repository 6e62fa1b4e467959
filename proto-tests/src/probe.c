/* Tries what a shell can't, for the tests of the sandboxes.
 *
 *   probe landlock           prints the kernel's version of Landlock
 *   probe connect TARGET...  prints "reached" or "blocked" for each loopback port or Unix socket
 *   probe serve PORT         says "served" to every client
 *   probe own                connects to a listener of its own, and writes through a pseudo-terminal
 *   probe hold MIB           fills that much memory, and waits
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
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
    } else {
        volatile char *memory = malloc((size_t)number << 20);
        for (size_t at = 0; at < (size_t)number << 20; at += 4096) memory[at] = 1;
        pause();
    }
    return 0;
}
