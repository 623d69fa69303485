#include "target.h"

namespace ring {
template <class T> struct Queue {
    KEPT void wait(T) {
        pause();
        AFTER;
    }
};
}

int main() {
    say("ready");
    ring::Queue<int>().wait(1);
}
