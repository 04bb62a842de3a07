from django.db import models


class Order(models.Model):
    placed = models.DateTimeField(null=True)


class Line(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)
    sku = models.IntegerField()
    quantity = models.IntegerField()
    price = models.DecimalField(max_digits=10, decimal_places=2)

    class Meta:
        abstract = True


class CartLine(Line):
    pass


class OrderLine(Line):
    pass
