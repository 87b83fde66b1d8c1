// One texture or surface access for each launch, as textures.c asks.
struct Probe {
    unsigned long long object;
    int kind;
    float x, y, z;
    float result[4];
};

extern "C" __global__ void probe(Probe *p)
{
    int x = p->x, y = p->y, z = p->z;
    float *out = p->result;
    switch (p->kind) {
    case 'f':
        *out = tex1Dfetch<int>(p->object, x);
        break;
    case '1':
        *out = tex1D<float>(p->object, p->x);
        break;
    case '2':
        *reinterpret_cast<float2 *>(out) = tex2D<float2>(p->object, p->x, p->y);
        break;
    case '3':
        *out = tex3D<float>(p->object, p->x, p->y, p->z);
        break;
    case 'l':
        *out = tex2DLayered<float>(p->object, p->x, p->y, z);
        break;
    case 'w':
        surf2Dwrite(p->z, p->object, 4 * x, y);
        break;
    case 'c':
        *out = surf2Dread<float>(p->object, 4 * x, y, cudaBoundaryModeClamp);
        break;
    default:
        *out = surf2Dread<float>(p->object, 4 * x, y, cudaBoundaryModeZero);
    }
}
