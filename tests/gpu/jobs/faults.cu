// Makes the one fault that its argument names, for compute-sanitizer to find.
// The check reads the comments that end a line, to know where each fault should be reported.
#include <cstdio>
#include <cstring>

enum { COUNT = 1024, BYTES = COUNT * sizeof(int) };

__global__ void write_at(int *values, int index) {
    values[index] = 1;  // fault: overflow
}

__global__ void write_between(char *bytes, int offset) {
    *reinterpret_cast<int *>(bytes + offset) = 1;  // fault: misaligned
}

__global__ void increment(int *values) {
    values[1] = values[0] + 1;  // fault: uninitialized
}

// Two warps share a cell with no barrier between them.
__global__ void share(int *values) {
    __shared__ volatile int cell;
    if (threadIdx.x == 0) cell = 1;  // fault: race
    if (threadIdx.x == 32) values[0] = cell;  // fault: race
}

// One more thread arrives than the mask names.
__global__ void synchronise(int *values, unsigned mask, unsigned threads) {
    __shared__ volatile int cells[32];
    if (threadIdx.x < threads) {
        cells[threadIdx.x] = threadIdx.x;
        __syncwarp(mask);  // fault: barrier
        values[threadIdx.x] = cells[0];
    }
}

int main(int count, char **arguments) {
    if (count != 2) return 2;
    auto is = [&](const char *fault) { return std::strcmp(arguments[1], fault) == 0; };
    int *values = nullptr;
    cudaError_t status = cudaMalloc(&values, BYTES);
    if (status == cudaSuccess) {
        if (is("overflow")) write_at<<<1, 1>>>(values, COUNT);
        else if (is("misaligned")) write_between<<<1, 1>>>(reinterpret_cast<char *>(values), 1);
        else if (is("uninitialized")) increment<<<1, 1>>>(values);
        else if (is("race")) share<<<1, 64>>>(values);
        else if (is("barrier")) synchronise<<<1, 32>>>(values, 0xffff, 17);
        else if (is("api")) cudaFree(values + 1);
        else write_at<<<1, 1>>>(values, 0);
        status = cudaGetLastError();
    }
    if (status == cudaSuccess) status = cudaDeviceSynchronize();
    if (!is("leak")) cudaFree(values);
    // Leaks are reported when the context is destroyed.
    cudaDeviceReset();
    if (status != cudaSuccess) std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
    return status != cudaSuccess;
}
