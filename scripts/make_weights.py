"""The same as `yolotf make_weights`."""

from yolo.make_weights import main

if __name__ == "__main__":
    main()
