"""Takes the place of tinyscaler, and tells whoever does resize an image how to get the real one."""


def scale(*arguments, **options):
    raise ImportError(
        "Resizing images needs tinyscaler, which was left out of this installation. With a C "
        "compiler, run: python -m pip install --force-reinstall --no-deps tinyscaler"
    )
