// run FILE...: launches the function KERNEL of the file SOURCE with a copy of each file as an argument, and then
// overwrites the last file with its copy.
#include SOURCE

#include <fstream>
#include <iterator>
#include <vector>

template <class... Pointers, size_t... I>
void launch(sycl::event (*kernel)(sycl::queue&, Pointers...), sycl::queue& queue, std::vector<xlac::u8*>& arguments,
            std::index_sequence<I...>) {
    kernel(queue, arguments.at(I)...).wait_and_throw();
}

int main(int count, char** names) {
    sycl::queue queue;
    std::vector<xlac::u8*> arguments;
    std::vector<char> bytes;
    for (int i = 1; i < count; ++i) {
        std::ifstream file(names[i], std::ios::binary);
        bytes.assign(std::istreambuf_iterator<char>(file), {});
        arguments.push_back(sycl::aligned_alloc_device<xlac::u8>(16, bytes.size(), queue));
        queue.memcpy(arguments.back(), bytes.data(), bytes.size()).wait();
    }
    launch(xlac::KERNEL, queue, arguments, std::make_index_sequence<ARGUMENTS>());
    queue.memcpy(bytes.data(), arguments.back(), bytes.size()).wait();
    std::ofstream(names[count - 1], std::ios::binary).write(bytes.data(), bytes.size());
}
