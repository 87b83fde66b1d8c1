/* The kernel of programs that need no other. support/add.h launches it. */
extern "C" __global__ void add(unsigned *word, unsigned amount)
{
    *word += amount;
}
